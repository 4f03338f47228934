"""Device workers and sweep runs on a Ray cluster. Only a child process and the nodes ever import Ray."""
