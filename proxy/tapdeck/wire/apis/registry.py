"""Every dialect. Importing one here registers it."""

# ruff: noqa: F401
from tapdeck.wire.apis.anthropic_completions import ANTHROPIC_COMPLETIONS
from tapdeck.wire.apis.anthropic_messages import ANTHROPIC_MESSAGES
from tapdeck.wire.apis.bedrock_converse import BEDROCK_CONVERSE
from tapdeck.wire.apis.bedrock_invoke import BEDROCK_INVOKE
from tapdeck.wire.apis.cohere_chat import COHERE_CHAT
from tapdeck.wire.apis.dialect import Dialect
from tapdeck.wire.apis.embeddings import EMBEDDINGS
from tapdeck.wire.apis.gemini import GEMINI
from tapdeck.wire.apis.gemini_interactions import GEMINI_INTERACTIONS
from tapdeck.wire.apis.ollama import OLLAMA_CHAT, OLLAMA_GENERATE
from tapdeck.wire.apis.openai_chat import OPENAI_CHAT
from tapdeck.wire.apis.openai_completions import OPENAI_COMPLETIONS
from tapdeck.wire.apis.openai_responses import OPENAI_RESPONSES

DIALECTS = {value.name: value for value in globals().values() if isinstance(value, Dialect)}
