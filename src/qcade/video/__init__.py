"""An agent's play as pictures and videos."""
