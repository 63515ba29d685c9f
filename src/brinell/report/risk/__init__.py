"""The verdict, and what errors cost, for the page and the terminal."""
