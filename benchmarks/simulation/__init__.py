"""Random simulated multi-agent systems, with faults whose causes are known."""
