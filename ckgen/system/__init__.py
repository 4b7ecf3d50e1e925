"""What ckgen asks of the operating system: whole files and child processes."""
