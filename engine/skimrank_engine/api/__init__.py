"""What the bindings may use besides the facade, grouped by what importing it costs. None of it loads torch."""
