"""What a server on a public address needs: its configuration, certificates and logins."""
