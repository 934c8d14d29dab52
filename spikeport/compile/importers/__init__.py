"""From a torch module, a NIR file or a netx file to a graph."""
