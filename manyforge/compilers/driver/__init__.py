"""Reading a compiler's command line, and running the real compiler."""
