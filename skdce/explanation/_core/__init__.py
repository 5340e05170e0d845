"""What both kinds of explanation share: paired rows, their tables, and text for a page."""
