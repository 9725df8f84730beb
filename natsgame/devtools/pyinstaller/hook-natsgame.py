"""What PyInstaller cannot see by reading imports."""

# PyNaCl, which signs logins, imports this from compiled code.
hiddenimports = ["_cffi_backend"]
