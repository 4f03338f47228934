"""What a run tells about itself, and the tables that are made of it. Nothing here knows of HTTP."""
