"""The paper's data sets: their readers and their generators."""
