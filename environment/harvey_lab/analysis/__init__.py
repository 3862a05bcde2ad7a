"""What is asked of a finished run: an audit of its judge, why it failed, whose work is preferred, and exports."""
