"""What all results share: printing, tables and saving."""
