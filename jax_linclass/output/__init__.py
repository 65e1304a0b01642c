"""What leaves the program: files written whole, text kept as text, and progress bars."""
