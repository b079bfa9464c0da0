"""An agent on pydantic-ai with its defaults, on Chat Completions. `run_sync` does not stream."""

import shop
from pydantic_ai import Agent

agent = Agent("openai-chat:gpt-4.1-mini", tools=[shop.get_order, shop.refund_order])
shop.main(lambda: agent.run_sync(shop.TASK).output)
