"""What every package needs: errors, findings, files, processes, progress, text, versions and typed TOML."""
