"""Model families as descriptions over one decoder and one vision tower."""
