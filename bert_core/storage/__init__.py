"""The store of the stages' outputs, on disk or on S3, and the records of the runs that made them."""
