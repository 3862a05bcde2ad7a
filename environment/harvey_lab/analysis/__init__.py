"""What is asked of a finished run: the audit and the exports."""
