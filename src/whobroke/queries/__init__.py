"""Reads a store for the API, the pages and MCP."""
