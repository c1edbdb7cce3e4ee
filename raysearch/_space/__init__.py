"""From a search-space file to a checked `Space`, without importing anything heavy."""
