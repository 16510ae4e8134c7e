"""Events, the state machines that fold them, and the loop that drives them. No I/O."""
