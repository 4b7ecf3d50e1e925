"""From instances to code objects: on first use in a cache, or ahead of time in a build folder."""
