"""Show a result as tables, a page, a comment, JUnit and terminal text."""
