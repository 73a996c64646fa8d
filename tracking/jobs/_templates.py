from ._mcp import load_templates as load_templates
