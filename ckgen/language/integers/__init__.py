"""Rules over integers, and integers that depend on an open count of rows."""
