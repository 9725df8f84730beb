"""The service's side. All its state belongs to the thread that ticks."""
