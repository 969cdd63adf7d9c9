"""What each tab shows, as plain data for the browser."""
