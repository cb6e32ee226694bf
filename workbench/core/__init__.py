"""The workbench without its display. `state.State` is the interface that the app and the commands may use."""
