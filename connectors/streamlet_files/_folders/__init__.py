"""Where files lie: on a file system, or in S3. Only `s3` imports boto3."""
