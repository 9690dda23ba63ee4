"""Times every command and public function, and how each grows with its input."""
