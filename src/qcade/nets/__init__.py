"""The Q-network: encoders, torsos, memory and heads, built from a Spec and Settings."""
