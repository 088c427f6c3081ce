-- The sliding log: a list of (time, units), oldest first, then one (expires, used) for them all.
do
  local function entry(c, index)
    return unpack('<dd', call('LINDEX', c.key, index))
  end

  local function load(c)
    c.used, c.length = 0, max(call('LLEN', c.key) - 1, 0)
    if c.length == 0 then return end
    c.expires, c.used = entry(c, -1)
    local stale = 0
    if c.expires <= now then stale, c.used = c.length, 0 end
    while stale < c.length do
      local at, units = entry(c, stale)
      if at + c.b > now then break end
      stale, c.used = stale + 1, c.used - units
    end
    if stale == 0 then return end
    -- The total follows at once, so that the list is whole even if a later command fails.
    c.length = c.length - stale
    if c.length == 0 then return forget(c) end
    call('LSET', c.key, -1, pack('<dd', c.expires, c.used))
    call('LTRIM', c.key, stale, -1)
  end

  local function push(c, units)
    if units == 0 then return end
    c.used, c.dirty = c.used + units, true
    if c.length == 0 then
      call('RPUSH', c.key, pack('<dd', now, units), '')
    else
      local at, last = entry(c, -2)
      if at >= now then return call('LSET', c.key, -2, pack('<dd', at, last + units)) end
      call('RPUSH', c.key, '')
      call('LSET', c.key, -2, pack('<dd', now, units))
    end
    c.length = c.length + 1
  end

  local function save(c)
    if c.length == 0 then
      if c.dirty then forget(c) end
      return now
    end
    local expires = entry(c, -2) + c.b
    if c.dirty or expires ~= c.expires then
      call('LSET', c.key, -1, pack('<dd', expires, c.used))
      call('PEXPIRE', c.key, time_to_live(expires))
    end
    return expires
  end

  local function room_at(c, expires)
    if c.cost > c.limit then return expires end
    local left = c.used
    for first = 0, c.length - 1, 32 do
      for _, stored in ipairs(call('LRANGE', c.key, first, min(first + 31, c.length - 1))) do
        local at, units = unpack('<dd', stored)
        left = left - units
        if left + c.cost <= c.limit then return at + c.b end
      end
    end
    return expires
  end

  local function refund(c, charged_at)
    local index, after = 0, c.length
    while index < after do
      local middle = floor((index + after) / 2)
      if entry(c, middle) < charged_at then index = middle + 1 else after = middle end
    end
    if index == c.length then return end
    local at, units = entry(c, index)
    local left = max(units + c.cost, 0)
    c.used, c.dirty = c.used - (units - left), true
    call('LSET', c.key, index, left > 0 and pack('<dd', at, left) or 'refunded')
    if left == 0 then c.length = c.length - call('LREM', c.key, -1, 'refunded') end
  end

  local log = { reset = forget }
  meters[LOG] = log

  function log.check(c)
    load(c)
    return c.limit > 0 and c.used + c.cost <= c.limit
  end

  function log.commit(c, admitted)
    if admitted and c.fits then push(c, c.cost) end
    local expires = save(c)
    return c.limit, c.used, c.fits and now or room_at(c, expires), expires
  end

  function log.adjust(c, charged_at)
    load(c)
    if c.cost > 0 then push(c, c.cost) elseif charged_at + c.b > now then refund(c, charged_at) end
    save(c)
  end
end

