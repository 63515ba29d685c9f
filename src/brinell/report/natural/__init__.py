"""Bad photos on the page and in the terminal."""
