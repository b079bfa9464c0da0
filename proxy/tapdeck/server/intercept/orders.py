# TEMP-ALIAS tapdeck.server.intercept.orders -> tapdeck.server.intercept.front_config
from tapdeck.server.intercept.front_config import HANDOVER as HANDOVER
