"""What an operator is made of, and the table of operators by name. `ckgen.library` has the shipped ones."""
