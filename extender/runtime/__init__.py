"""The asyncio tasks: feed the engine its events and ticks, carry out its effects, lead."""
