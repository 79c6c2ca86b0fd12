"""Trying wheels as their users will: installed into a clean environment."""
