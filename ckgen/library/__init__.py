"""The shipped operators. Each file has a family: its functions, options, mathematics and gradients."""
