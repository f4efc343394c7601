"""Grid files to designs, designs to runs, and runs to workers on this machine or a Ray cluster."""
