"""Unknown inputs on the page and in the terminal."""
