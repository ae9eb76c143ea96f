"""Images and their labels: one data model, with readers and writers around it."""
