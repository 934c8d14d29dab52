"""What a chip can hold, and how much of it a program needs."""
