"""The Pydantic models that reads return. Python, HTTP and the CLI's JSON all show these same shapes."""
