{"format":"tapdeck-tape","version":2,"tape":"refund","about":{"surroundings":{"utc_offset":0},"seed":186965}}

call 1 {"started_at":1798713715.10754,"source":"mock","ending":"complete","duration_us":52120,"cost_usd":0.0}
request {"method":"POST","target":"/v1/responses","url":"mock://model/v1/responses","size":443}
headers [["host","127.0.0.1:41633"],["connection","keep-alive"],["authorization","[REDACTED:tapdeck]"],["content-type","application/json"],["user-agent","ai-sdk-openai/4.0.133 ai-sdk-provider-utils/5.0.91 node.js/22"],["accept","*/*"],["accept-language","*"],["sec-fetch-mode","cors"],["accept-encoding","gzip, deflate"],["content-length","443"]]
| {"model":"gpt-4.1-mini","input":[
| {"role":"user","content":[{"type":"input_text","text":"Order A-1042 arrived broken. Please refund it."}]}
| ],"tools":[{"type":"function","name":"refund","description":"Refund an order.","parameters":{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{"order":{"type":"string"}},"required":["order"],"additionalProperties":false},"strict":false}],"tool_choice":"auto","stream":true}
response {"status":200}
headers [["Content-Type","text/event-stream; charset=utf-8"]]
| event: response.created␊
| data: {"type":"response.created","response":{"id":"resp_mockc8b304db73557ea4767b","object":"response","created_at":1735689600,"status":"in_progress","error":null,"incomplete_details":null,"model":"gpt-4.1-mini","output":[],"parallel_tool_calls":true,"tool_choice":"auto","tools":[],"usage":null},"sequence_number":0}␊␊
| event: response.in_progress␊
| data: {"type":"response.in_progress","response":{"id":"resp_mockc8b304db73557ea4767b","object":"response","created_at":1735689600,"status":"in_progress","error":null,"incomplete_details":null,"model":"gpt-4.1-mini","output":[],"parallel_tool_calls":true,"tool_choice":"auto","tools":[],"usage":null},"sequence_number":1}␊␊
| event: response.output_item.added␊
| data: {"type":"response.output_item.added","output_index":0,"item":{"id":"fc_c02859598dd7a23532ba23dc0","type":"function_call","status":"in_progress","call_id":"call_c8b304db73557ea4767b","name":"refund","arguments":""},"sequence_number":2}␊␊
| event: response.function_call_arguments.delta␊
| data: {"type":"response.function_call_arguments.delta","item_id":"fc_c02859598dd7a23532ba23dc0","output_index":0,"delta":"{\"order\"","sequence_number":3}␊␊
| event: response.function_call_arguments.delta␊
| data: {"type":"response.function_call_arguments.delta","item_id":"fc_c02859598dd7a23532ba23dc0","output_index":0,"delta":":\"A-1042","sequence_number":4}␊␊
| event: response.function_call_arguments.delta␊
| data: {"type":"response.function_call_arguments.delta","item_id":"fc_c02859598dd7a23532ba23dc0","output_index":0,"delta":"\"}","sequence_number":5}␊␊
| event: response.function_call_arguments.done␊
| data: {"type":"response.function_call_arguments.done","item_id":"fc_c02859598dd7a23532ba23dc0","output_index":0,"name":"refund","arguments":"{\"order\":\"A-1042\"}","sequence_number":6}␊␊
| event: response.output_item.done␊
| data: {"type":"response.output_item.done","output_index":0,"item":{"id":"fc_c02859598dd7a23532ba23dc0","type":"function_call","status":"completed","call_id":"call_c8b304db73557ea4767b","name":"refund","arguments":"{\"order\":\"A-1042\"}"},"sequence_number":7}␊␊
| event: response.completed␊
| data: {"type":"response.completed","response":{"id":"resp_mockc8b304db73557ea4767b","object":"response","created_at":1735689600,"status":"completed","error":null,"incomplete_details":null,"model":"gpt-4.1-mini","output":[{"id":"fc_c02859598dd7a23532ba23dc0","type":"function_call","status":"completed","call_id":"call_c8b304db73557ea4767b","name":"refund","arguments":"{\"order\":\"A-1042\"}"}],"parallel_tool_calls":true,"tool_choice":"auto","tools":[],"usage":{"input_tokens":71,"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"output_tokens":6,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":77}},"sequence_number":8}␊␊
timing [1084,[[16432,342],[20360,350],[22661,276],[26713,202],[34733,201],[36968,195],[39141,232],[49733,294],[51970,680]]]

call 2 {"started_at":1798713715.658813,"source":"mock","ending":"complete","duration_us":95624,"cost_usd":0.0}
request {"method":"POST","target":"/v1/responses","url":"mock://model/v1/responses","size":666}
headers [["host","127.0.0.1:41633"],["connection","keep-alive"],["authorization","[REDACTED:tapdeck]"],["content-type","application/json"],["user-agent","ai-sdk-openai/4.0.133 ai-sdk-provider-utils/5.0.91 node.js/22"],["accept","*/*"],["accept-language","*"],["sec-fetch-mode","cors"],["accept-encoding","gzip, deflate"],["content-length","666"]]
= call 1, pieces 1-2
| ,{"type":"function_call","call_id":"call_c8b304db73557ea4767b","name":"refund","arguments":"{\"order\":\"A-1042\"}"}
| ,{"type":"function_call_output","call_id":"call_c8b304db73557ea4767b","output":"{\"refunded\":\"A-1042\"}"}
= call 1, pieces 3-3
response {"status":200}
headers [["Content-Type","text/event-stream; charset=utf-8"]]
| event: response.created␊
| data: {"type":"response.created","response":{"id":"resp_mock7a5fc0ac6f2c2249a9f6","object":"response","created_at":1735689600,"status":"in_progress","error":null,"incomplete_details":null,"model":"gpt-4.1-mini","output":[],"parallel_tool_calls":true,"tool_choice":"auto","tools":[],"usage":null},"sequence_number":0}␊␊
| event: response.in_progress␊
| data: {"type":"response.in_progress","response":{"id":"resp_mock7a5fc0ac6f2c2249a9f6","object":"response","created_at":1735689600,"status":"in_progress","error":null,"incomplete_details":null,"model":"gpt-4.1-mini","output":[],"parallel_tool_calls":true,"tool_choice":"auto","tools":[],"usage":null},"sequence_number":1}␊␊
| event: response.output_item.added␊
| data: {"type":"response.output_item.added","output_index":0,"item":{"id":"msg_094bec1006fdd059423ac6fb","type":"message","status":"in_progress","role":"assistant","content":[]},"sequence_number":2}␊␊
| event: response.content_part.added␊
| data: {"type":"response.content_part.added","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"part":{"type":"output_text","text":"","annotations":[],"logprobs":[]},"sequence_number":3}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":"Here","logprobs":[],"sequence_number":4}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" is","logprobs":[],"sequence_number":5}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" what","logprobs":[],"sequence_number":6}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" I","logprobs":[],"sequence_number":7}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" found.","logprobs":[],"sequence_number":8}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" The","logprobs":[],"sequence_number":9}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" refund","logprobs":[],"sequence_number":10}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" tool","logprobs":[],"sequence_number":11}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" says:","logprobs":[],"sequence_number":12}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" refunded","logprobs":[],"sequence_number":13}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" is","logprobs":[],"sequence_number":14}␊␊
| event: response.output_text.delta␊
| data: {"type":"response.output_text.delta","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"delta":" A-1042.","logprobs":[],"sequence_number":15}␊␊
| event: response.output_text.done␊
| data: {"type":"response.output_text.done","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"text":"Here is what I found. The refund tool says: refunded is A-1042.","logprobs":[],"sequence_number":16}␊␊
| event: response.content_part.done␊
| data: {"type":"response.content_part.done","item_id":"msg_094bec1006fdd059423ac6fb","output_index":0,"content_index":0,"part":{"type":"output_text","text":"Here is what I found. The refund tool says: refunded is A-1042.","annotations":[],"logprobs":[]},"sequence_number":17}␊␊
| event: response.output_item.done␊
| data: {"type":"response.output_item.done","output_index":0,"item":{"id":"msg_094bec1006fdd059423ac6fb","type":"message","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Here is what I found. The refund tool says: refunded is A-1042.","annotations":[],"logprobs":[]}]},"sequence_number":18}␊␊
| event: response.completed␊
| data: {"type":"response.completed","response":{"id":"resp_mock7a5fc0ac6f2c2249a9f6","object":"response","created_at":1735689600,"status":"completed","error":null,"incomplete_details":null,"model":"gpt-4.1-mini","output":[{"id":"msg_094bec1006fdd059423ac6fb","type":"message","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Here is what I found. The refund tool says: refunded is A-1042.","annotations":[],"logprobs":[]}]}],"parallel_tool_calls":true,"tool_choice":"auto","tools":[],"usage":{"input_tokens":91,"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"output_tokens":16,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":107}},"sequence_number":19}␊␊
timing [941,[[7526,342],[9759,350],[15451,233],[23465,248],[25676,204],[31483,203],[33693,205],[39464,202],[44285,207],[51467,204],[53685,208],[59473,206],[61709,207],[67570,210],[71424,204],[75427,209],[77958,261],[86710,310],[91446,356],[95450,744]]]

end 2
