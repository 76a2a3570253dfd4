"""The commands that talk to a server. `service.cli` adds those that run one."""
