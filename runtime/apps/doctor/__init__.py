"""What `signrt doctor` checks."""
