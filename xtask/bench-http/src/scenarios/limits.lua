-- For nginx: two rates and a quota in one Redis script a request, over pooled connections.
local redis = require("nginx.redis")

local SCRIPT = [[
local refused = 0
for index, key in ipairs(KEYS) do
  local used = redis.call('INCR', key)
  if used == 1 then redis.call('EXPIRE', key, ARGV[2 * index]) end
  if used > tonumber(ARGV[2 * index - 1]) then refused = 1 end
end
return refused
]]
local digest

local function admit(port)
  local connection = redis:new()
  assert(connection:connect("127.0.0.1", port))
  digest = digest or assert(connection:script("LOAD", SCRIPT))
  local user, org = ngx.var.http_x_user, ngx.var.http_x_org
  local refused = assert(connection:evalsha(digest, 3, "user:" .. user, "org:" .. org, "month:" .. org,
    1000000, 1, 60000000, 60, 10000000000, 2592000))
  connection:set_keepalive(60000, 256)
  if refused == 1 then return ngx.exit(429) end
end

return { admit = admit }
