"""The store of finished outputs, on disk or on S3, and the records of the runs that use it."""
