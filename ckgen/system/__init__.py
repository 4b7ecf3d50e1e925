"""What ckgen asks of the operating system: whole files, child processes and installed packages."""
