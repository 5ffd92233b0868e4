"""What the API, the pages and MCP read of a store."""
