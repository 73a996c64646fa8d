"""What `arena` may use besides the public names: files, text, SQLite and the terminal."""
