"""What every package uses: errors, progress, files and wording."""
